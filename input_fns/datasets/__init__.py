"""The data sets that need no files of your own: the synthetic scenes, and CamVid.

Imports: `labels`, `media`.
"""
