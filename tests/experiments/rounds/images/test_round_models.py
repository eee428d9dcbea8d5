"""The images on which an export's precisions are checked."""

from naive_student.experiments.rounds.images import exporting
from naive_student.input_fns import records


def test_few_images_are_chosen_and_they_show_every_labelled_class():
    pixels = [[9000, 0, 0, 0], [8000, 3, 30, 0], [5000, 4000, 0, 0], [9000, 0, 9, 0], [99, 0, 0, 0]]
    labeled = [records.Record(str(n), "", (1, 1), "", pixels=row) for n, row in enumerate(pixels)]
    assert [record.name for record in exporting.covering_all_classes(labeled)] == ["1", "2"]
