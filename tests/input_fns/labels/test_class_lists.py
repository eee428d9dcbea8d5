"""Class lists as people type them."""

import pytest

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.labels import class_lists

NAMES = ["bg", "dirt road", "car"]
COLORS = [(0, 0, 0), (128, 64, 128), (0, 0, 142)]


def built(tmp_path, text):
    path = tmp_path / "classes.txt"
    path.write_text(text, encoding="utf-8")
    classes, table = class_lists.build(class_lists.read_plain(path), str(path))
    return [class_.name for class_ in classes], table


@pytest.mark.parametrize(
    "text",
    [
        "bg\t0\ncar\t2\ndirt road\t1\n",
        "bg 0\ncar 2\ndirt road 1\n",
        "2 car\n0 bg\n1 dirt road\n",
        "0: bg\n1: 'dirt road'\n2: car\n",
        "0 - bg\n1 - dirt road\n2 - car\n",
        "bg = 0\ndirt road = 1\ncar = 2\n",
        '"0";"bg"\n"1";"dirt road"\n"2";"car"\n;\n',
        "bg,\ndirt road,\ncar\n",
        "bg, dirt road, car\n",
        "Pixel Value, Class\n0, bg\n2, car\n1, dirt road",
        "My classes\n\nname;notes;id\ncar;a, b;2\nbg;;0\ndirt road;;1.0\n",
        "name,code\ncar,2\nbg,0\ndirt road,1\n",
        "name,notes\nbg,\ndirt road,unpaved\ncar,\n",
        "bg\t0.0\ncar\t2.0\ndirt road\t1.0\n",
        "id name\n0 bg\n1 dirt road\n2 car\n",
        "label,name\n2,car\n0,bg\n1,dirt road\n",
        "0 bg\n1 dirt road\n2 car\n255 ignore\n",
        'name,notes\nbg,"all\nelse"\n"dirt\nroad","a ""soft"",\n\nwet one"\ncar,\n',
        'name,notes\nbg,12" wide\ndirt road,\ncar,15" wheels\n',
        "name,pixels\nbg,70\ndirt road,20\ncar,10\nTotal,100\n",
        "name,pixels\nTotal,100\nbg,70\ndirt road,20\ncar,10\n",
        "name;pixels\nbg;70\ndirt road;20\ncar;10\nGesamt;100\n",
        "name,id\nbg,0\ndirt road,1\ncar,2\nTotal,3\n",
        "id,name\n0,bg\n1,dirt road\n2,car\nTotal,3\n",
        "bg\ndirt road\ncar\nTotal\n",
        "bg\ndirt road\ncar\n\ntotal: 3 classes\n",
    ],
)
def test_ids_in_any_form_give_the_same_classes(text, tmp_path):
    names, table = built(tmp_path, text)
    assert names == NAMES
    assert table.ids == {0: 0, 1: 1, 2: 2, 255: spec.NO_CLASS, 65535: spec.NO_CLASS}


@pytest.mark.parametrize(
    "text",
    [
        "bg #000000\ndirt road #804080\ncar #00008e\n",
        "bg 0 0 0\ndirt road 128 64 128\ncar 0 0 142\n",
        "bg: (0, 0, 0)\ndirt road: (128, 64, 128)\ncar: (0, 0, 142)\n",
        "0 0 0\tbg\n128 64 128\tdirt road\n0 0 142\tcar\n",
        "#000000 bg\n#804080 dirt road\n#00008E car\n",
        "2,car,0,0,142\n0,bg,0,0,0\n1,dirt road,128,64,128\n",
        "color,name\n#000000,bg\n#804080,dirt road\n#00008e,car\n",
        "name,b,g,r\nbg,0,0,0\ndirt road,128,64,128\ncar,142,0,0\n",
        'class_id,class_name,color\n0,bg,000000\n1,dirt road,"128,64,128"\n2,car,#00008e\n',
    ],
)
def test_colours_in_any_form_give_the_same_classes(text, tmp_path):
    names, table = built(tmp_path, text)
    assert names == NAMES
    assert list(table.colors) == COLORS


@pytest.mark.parametrize(
    "names",
    [
        ["zone 0", "zone 1"],
        ["other", "type 1", "type 2"],
        ["Boeing 737", "Airbus 320"],
        ["other", "1 euro", "2 euro"],
        ["0", "1", "2"],
        ["other", "red label", "blue label"],
        ["red label", "blue label"],
        ["wall", "person, individual", "label"],
    ],
)
def test_numbers_and_commas_may_be_part_of_names(names, tmp_path):
    assert built(tmp_path, "\n".join(names))[0] == names


@pytest.mark.parametrize(
    "text",
    ["0 date\n1 shop\n2 total", "date #000000\nshop #0000ff\ntotal #ff0000", "date\ntotal\nshop"],
)
def test_total_may_be_a_class(text, tmp_path):
    assert sorted(built(tmp_path, text)[0]) == ["date", "shop", "total"]


def test_ids_may_have_gaps_and_void_may_have_one(tmp_path):
    names, table = built(tmp_path, "crop,255\nvoid,0\nsoil,127\n")
    assert names == ["soil", "crop"]
    assert [table.ids[value] for value in (0, 127, 255)] == [spec.NO_CLASS, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bg,0\nroad,1\ncar,1\n", "line 3: 'car' has the id of another line"),
        ("0 bg\nroad\n2 car\n", "line 2: 'road' has no id"),
        ("Classes:\nbg\nroad\n", "line 1: 'Classes:' seems a heading"),
        ("id,name\n0,bg\none,road\n", "line 3: 'one,road' does not fit the header"),
        ("id,train_id,name\n7,0,road\n", "several columns hold ids"),
        ("bg\t\ncar\t2\nroad\t1\n", "line 1: 'bg' has no id"),
        ("id,r,g,b\n0,0,0,0\n", "no column holds the classes' names"),
        ("Date\nShop\nTotal\n", "line 3: 'Total' may be a class"),
        ('name,id\n"b\ng",0\nroad,x\n', "line 4: 'road,x' does not fit"),
        ("id,name\n", "lists no classes"),
        ("bg #00000\n", "line 1: 'bg #00000' is not a name"),
        ("bg 0 0 300\n", "300 is no colour value"),
    ],
)
def test_an_unclear_line_is_named(text, message, tmp_path):
    with pytest.raises(errors.InputError, match=message):
        built(tmp_path, text)
