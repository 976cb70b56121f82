"""The kinds of field that requests have."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

Id = Annotated[str, StringConstraints(pattern="^[0-9a-f]{12}$")]
Name = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00-\x1f\x7f]+$", max_length=200)]
UserName = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^\w[\w.@+-]*$", max_length=100)
]


class Form(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, str_max_length=1000)
