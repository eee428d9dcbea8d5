"""Files to tensors: readers, checks, the cache, augmentation and pipelines."""
