"""Image archives as DATA: recognise one, list it, and extract its features on the workers.

Jobs on tables import this package too, so its modules import the decoders only when they meet an image.
"""

from distclass.inputs.archives.contents import Archive
from distclass.inputs.archives.extraction import extract
from distclass.inputs.archives.listing import list_archive
from distclass.inputs.archives.recognition import is_archive

__all__ = ["Archive", "extract", "is_archive", "list_archive"]
