"""Coverage-guided fuzzing of the condition parser.

`pip install atheris`, then `python -m tests.support.fuzz_conditions -max_total_time=600`.
"""

import sys

import atheris

with atheris.instrument_imports(include=["jitai.protocol"]):
    from tests.support.condition_fuzzing import TOKENS, classify_condition


def fuzz_one_input(data):
    """Map bytes from 128 up to whole tokens, so that the fuzzer gets past the first token."""
    classify_condition(
        "".join(chr(byte) if byte < 128 else f"{TOKENS[byte % len(TOKENS)]} " for byte in data)
    )


atheris.Setup(sys.argv, fuzz_one_input)
atheris.Fuzz()
