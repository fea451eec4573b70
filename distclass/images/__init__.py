"""From the bytes of an image file to a row of features: decoding, extractors and previews."""
