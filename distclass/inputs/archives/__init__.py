"""Image archives as DATA: their files, their labels, and the extraction of their features on the workers.

Jobs on tables import this package too, so its modules import the decoders only when they meet an image.
"""
