"""Metrics in NumPy: IoU, panoptic quality and mask AP.

Imports: no other folder of `estimators`.
"""
