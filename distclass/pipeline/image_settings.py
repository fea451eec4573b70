"""The `images.*` keys, and those of the extractors."""

from distclass.settings import Section

IMAGE_SECTIONS: dict[str, type[Section]] = {}
