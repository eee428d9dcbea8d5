import pytest
from werkzeug import exceptions

from naive_student.experiments.serving import app

MODEL = "/v1/models/default"
NO_ROUTE = "There is no such route. Try /v1/models/default."


@pytest.mark.parametrize("name", ["default", "street-v1.2_b", "7", "versions", "metadata"])
@pytest.mark.parametrize("version", ["", "/versions/2", "/versions/002"])
def test_every_route_is_matched_with_and_without_the_version(name, version):
    model = f"/v1/models/{name}{version}"
    for method in ("GET", "HEAD"):
        assert app.endpoint_of(method, "/", name, 2) == "page"
        assert app.endpoint_of(method, model, name, 2) == "status"
        assert app.endpoint_of(method, f"{model}/metadata", name, 2) == "metadata"
    for verb in ("predict", "mask", "overlay"):
        assert app.endpoint_of("POST", f"{model}:{verb}", name, 2) == verb


@pytest.mark.parametrize(
    "method, path, status, message",
    [
        ("GET", "/x", 404, NO_ROUTE),
        ("GET", f"{MODEL}/", 404, NO_ROUTE),
        ("GET", "/v1//models/default", 404, NO_ROUTE),
        ("POST", f"{MODEL}:classify", 404, NO_ROUTE),
        ("GET", f"{MODEL}/versions/latest", 404, NO_ROUTE),
        ("GET", f"{MODEL}/versions/{'9' * 19}", 404, NO_ROUTE),
        ("GET", "/v1/models/a b:predict", 404, "Servable not found for request: Latest(a b)"),
        ("GET", f"{MODEL}/versions/0", 404, "Servable not found for request: Specific(default, 0)"),
        ("GET", f"{MODEL}:predict", 405, "This route takes POST."),
        ("POST", MODEL, 405, "This route takes GET."),
        ("OPTIONS", "/", 405, "This route takes GET."),
    ],
)
def test_other_routes_models_and_methods_are_refused(method, path, status, message):
    with pytest.raises(exceptions.HTTPException) as refusal:
        app.endpoint_of(method, path, "default", 2)
    assert (refusal.value.code, refusal.value.description) == (status, message)
