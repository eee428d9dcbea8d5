"""A WSGI application that serves an export."""
