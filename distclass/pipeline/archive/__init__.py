"""Image archives as DATA: recognise one, list it, and extract its features on the workers.

Jobs on tables import this package too, so its modules import the decoders only when they meet an image.
"""

from distclass.pipeline.archive.contents import Archive
from distclass.pipeline.archive.extraction import extract
from distclass.pipeline.archive.listing import list_archive
from distclass.pipeline.archive.recognition import is_archive

__all__ = ["Archive", "extract", "is_archive", "list_archive"]
