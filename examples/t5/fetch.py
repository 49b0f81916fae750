"""Fetches a T5 from the Hugging Face hub, and makes English-German pairs from the Ding dictionary.

The dictionary is by Frank Richter and others (https://dict.tu-chemnitz.de, GPL 2 or later). Debian has it as
trans-de-en. Among its words are some thousands of example sentences.
"""

import argparse
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import snapshot_download

DICTIONARY = Path("/usr/share/trans/de-en")
TEST_PAIRS = 500
REMARK = re.compile(r"\s*(\[[^]]*\]|\{[^}]*\}|<[^>]*>)")
SENTENCE = re.compile(r"[A-ZÄÖÜ]\S*( \S+){3,}[.?!]")
NOT_PLAIN = re.compile(r"[/()…]|\.\.\.|\b(sb|sth|jd|jdm|jdn|jds|etw)\.")


def sentence(alternatives: str) -> str | None:
    text = REMARK.sub("", alternatives).split("; ")[0].strip().replace("\u2019", "'")
    return text if SENTENCE.fullmatch(text) and not NOT_PLAIN.search(text) else None


def pairs(dictionary: Path) -> Iterator[tuple[str, str]]:
    """A line is `German | German :: English | English`, and each part may list alternatives."""
    for line in dictionary.read_text(encoding="utf-8").splitlines():
        german, _, english = (side.split(" | ") for side in line.partition(" :: "))
        if line.startswith("#") or len(german) != len(english):
            continue
        for source, target in zip(map(sentence, english), map(sentence, german), strict=True):
            if source and target:
                yield source, target


def write_pairs(dictionary: Path, folder: Path) -> None:
    """No sentence of either language occurs twice, so none of the test set is trained on."""
    by_german = {german: english for english, german in dict(pairs(dictionary)).items()}
    lines = [f"{english}\t{german}\n" for german, english in by_german.items()]
    lines.sort(key=lambda line: hashlib.sha256(line.encode()).digest())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "test.tsv").write_text("".join(lines[:TEST_PAIRS]), encoding="utf-8")
    (folder / "train.tsv").write_text("".join(lines[TEST_PAIRS:]), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the pairs, fetches each model, and prints its folder.")
    parser.add_argument("pairs", type=Path, help="the folder for train.tsv and test.tsv")
    parser.add_argument("models", nargs="*", help="such as google-t5/t5-small")
    parser.add_argument("--dictionary", type=Path, default=DICTIONARY)
    options = parser.parse_args()
    write_pairs(options.dictionary, options.pairs)
    for name in options.models:
        print(
            snapshot_download(
                name, allow_patterns=["*.json", "spiece.model", "model*.safetensors"], ignore_patterns="*/*"
            )
        )


if __name__ == "__main__":
    main()
