"""What an extractor is: a name, a version, settings, and a function from pixels to named features."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from distclass.errors import DistclassError, InputError, suggestion
from distclass.images.picture import ImageError, Mask, Pixels, Shape


class Settings(BaseModel):
    """Declares an extractor's settings, as a frozen pydantic model that refuses unknown keys.

    Give every field of a subclass a default, and name the subclass in `Extractor.settings_type`.
    Users then set a field with ``--set NAME.FIELD=VALUE``, and models record its value.

    Examples
    --------
    >>> class BrightSettings(Settings):
    ...     level: float = 0.5
    >>> BrightSettings(level="0.8").level
    0.8
    """

    model_config = ConfigDict(frozen=True, extra="forbid")


class Extractor(ABC):
    """Turns a picture into a row of named features.

    A subclass gives `name`, `version`, `feature_names` and `compute`. Pass an object of it as ``extractor=``;
    or register it under its name in the entry point group ``distclass.extractors``, and install its package
    on every node.

    Parameters
    ----------
    **settings
        Values for the fields of `settings_type`. An unknown key or a bad value raises an InputError.

    Attributes
    ----------
    settings : dict
        The value of every setting, defaults included.

    Examples
    --------
    >>> import numpy as np
    >>> class BrightSettings(Settings):
    ...     level: float = 0.5
    >>> class Bright(Extractor):
    ...     name = "bright"
    ...     version = 1
    ...     settings_type = BrightSettings
    ...     feature_names = ["bright_share"]
    ...
    ...     def compute(self, pixels):
    ...         return [(pixels > self.settings["level"]).mean()]
    >>> Bright(level=0.8).measure(np.array([[0.1, 0.6], [0.7, 0.9]], np.float32))
    array([0.25], dtype=float32)
    """

    name: ClassVar[str]
    version: ClassVar[int]  # raised with any change that moves a feature's value
    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.float32)
    settings_type: ClassVar[type[Settings]] = Settings
    _regions: ClassVar[dict[str, int]] = {}  # what it finds for a network to see, and its width once posed
    _warns: ClassVar[bool] = False  # `compute` and `_region` may `messages.warn` of a doubtful picture

    _tags: Mapping[str, str] = {}  # some DICOM tags of the picture at hand

    def __init__(self, /, **settings: Any) -> None:
        known = self.settings_type.model_fields
        for key in settings:
            if key not in known:
                advice = suggestion(key, known) if known else "It takes none."
                raise InputError(f"The {self.name} extractor has no setting {key!r}. {advice}")
        try:
            self.settings: dict[str, Any] = self.settings_type(**settings).model_dump(mode="json")
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join([self.name, *map(str, problem["loc"][:1])])
            reason = problem["msg"].replace("Input should", "it should")
            raise InputError(f"{key} cannot be {problem['input']!r}: {reason}.") from None

    @property
    @abstractmethod
    def feature_names(self) -> list[str]:
        """Unique, and in the order of `measure`."""

    @abstractmethod
    def compute(self, pixels: Pixels) -> ArrayLike:
        """Compute the features of one picture, or raise an ImageError that says why it has none.

        Parameters
        ----------
        pixels : ndarray of float32
            From 0 (black) to 1 (white), of any size: height x width, or height x width x 3.

        Returns
        -------
        array-like
            One number for each of `feature_names`.
        """

    def measure(self, pixels: Pixels) -> NDArray[Any]:
        """Call `compute`, and return one finite value for each feature name, as `dtype`."""
        values = np.asarray(self.compute(pixels), self.dtype)
        names = self.feature_names
        if values.shape != (len(names),):
            raise DistclassError(
                f"The {self.name} extractor names {len(names)} features, but gave the shape {values.shape}."
            )
        if not (finite := np.isfinite(values)).all():
            raise ImageError(f"The {self.name} feature {names[finite.argmin()]!r} is not finite.")
        return values

    def mask(self, pixels: Pixels) -> Mask:
        """Mark the pixels that are measured, for the preview: booleans, height x width. By default, all."""
        return np.ones(pixels.shape[:2], bool)

    def _region(self, name: str, pixels: Pixels, side: int) -> Pixels:
        """Cut out one of `_regions`, as a picture of side x side pixels."""
        raise NotImplementedError

    def _working_bytes(self, shape: Shape) -> int:
        """Give the most memory that measuring a picture takes. By default, that of its floats and one copy."""
        return 8 * math.prod(shape)

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.settings.items())
        return f"{type(self).__name__}({settings})"
