"""An HTTP server for an export, with TensorFlow Serving's REST API.

Imports: `rounds`, `store`, `planning`.
"""
