"""What an extractor is: a name, a version, settings, and a function from pixels to named features."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from distclass.errors import DistclassError, InputError, suggestion
from distclass.images.picture import ImageError, Mask, Pixels


class Settings(BaseModel):
    """An extractor's settings. Subclasses declare fields, each with a default."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Extractor(ABC):
    """Subclasses give `name`, `version`, `feature_names` and `compute`."""

    name: ClassVar[str]
    version: ClassVar[int]  # raised with any change that moves a feature's value
    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.float32)
    settings_type: ClassVar[type[Settings]] = Settings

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
        """The features of a grey or colour picture of any size, or an ImageError that says why not."""

    def measure(self, pixels: Pixels) -> NDArray[Any]:
        """One finite value for each feature name, as `dtype`."""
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
        """Which pixels are measured: height x width, as the picture."""
        return np.ones(pixels.shape[:2], bool)

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.settings.items())
        return f"{type(self).__name__}({settings})"
