"""An HTTP server for an export, with TensorFlow Serving's REST API.

Imports: `store`, `planning`.
"""
