"""The workload for images: segmentation and classification, with pseudo-labels.

Imports: what `workloads` may.
"""
