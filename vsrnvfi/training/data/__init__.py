"""Training data: data set readers, crop sampling, augmentation and synthetic scenes."""
