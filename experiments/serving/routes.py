"""The server's URLs: maps a request's path and method to an endpoint, or to a 404 or 405."""

from werkzeug import exceptions, routing


class _ModelName(routing.BaseConverter):
    regex = "[^/:]+"  # A colon starts the verb, as in 'default:predict'.
    part_isolating = True  # Werkzeug would take the slash above to mean that a name may hold one.


class _Digits(routing.BaseConverter):
    regex = "[0-9]{1,18}"  # TensorFlow Serving's versions are int64.


_ENDPOINT_OF_SUFFIX = {
    "": "status",
    "/metadata": "metadata",
    ":predict": "predict",
    ":mask": "mask",
    ":overlay": "overlay",
    ":preview": "preview",
}
_POST_ENDPOINTS = ("predict", "mask", "overlay", "preview")
_MODEL_PATHS = ("/v1/models/<name:name>", "/v1/models/<name:name>/versions/<digits:version>")

# The rules list no methods, because a request for another model is a 404 whatever its method.
_URLS = routing.Map(
    [
        routing.Rule("/", endpoint="page"),
        *(
            routing.Rule(model_path + suffix, endpoint=endpoint)
            for model_path in _MODEL_PATHS
            for suffix, endpoint in _ENDPOINT_OF_SUFFIX.items()
        ),
    ],
    converters={"name": _ModelName, "digits": _Digits},
    merge_slashes=False,  # Werkzeug would answer a doubled slash with a redirect.
).bind(server_name="")


def match(method: str, path: str, served_name: str, served_version: int) -> str:
    """Returns the endpoint: 'page', 'status', 'metadata', or a verb such as 'predict'.

    Args:
      method: The request's HTTP method.
      path: Its URL's path, with percent escapes decoded.
      served_name: The only model name that the path may hold.
      served_version: The only version that it may hold.

    Raises:
      NotFound: For another route, model or version.
      MethodNotAllowed: For a method that the route does not take.
    """
    try:
        endpoint, arguments = _URLS.match(path)
    except exceptions.HTTPException as error:
        raise exceptions.NotFound(
            f"There is no such route. Try /v1/models/{served_name}."
        ) from error
    name, version = arguments.get("name", served_name), arguments.get("version")
    if name != served_name or (version and int(version) != served_version):
        servable = f"Specific({name}, {version})" if version else f"Latest({name})"
        raise exceptions.NotFound(f"Servable not found for request: {servable}")
    methods = ["POST"] if endpoint in _POST_ENDPOINTS else ["GET", "HEAD"]
    if method not in methods:
        raise exceptions.MethodNotAllowed(description=f"This route takes {methods[0]}.")
    return endpoint
