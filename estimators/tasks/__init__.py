"""All that differs between semantic segmentation, panoptic segmentation and classification.

Imports: `networks`, `metrics`.
"""
