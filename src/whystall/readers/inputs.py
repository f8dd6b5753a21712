from whystall.inputs import STANDARD_INPUT, Input, open_input

__all__ = ["STANDARD_INPUT", "Input", "open_input"]
