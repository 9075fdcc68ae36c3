"""Translation and completion beside CTranslate2 and optimum: `python -m bench.text --help`."""
