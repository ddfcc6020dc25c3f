"""Context attribution: the parts of a context that a language model's answer rests on."""
