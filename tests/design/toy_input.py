"""A toy input kind, whose row is a colour as CSS writes it, such as #ff8800."""

import re

import numpy as np

from demur.inputs.encoded import DecodingError, EncodedInput


class ColourInput(EncodedInput):
    name = noun = "colour"

    def decode(self, row):
        text = self.text_of(row)
        if not re.fullmatch("#[0-9a-f]{6}", text):
            raise DecodingError("is no colour. Send one such as #ff8800")
        return np.frombuffer(bytes.fromhex(text[1:]), np.uint8)

    def encode(self, values):
        return "#" + np.rint(values).clip(0, 255).astype(np.uint8).tobytes().hex()
