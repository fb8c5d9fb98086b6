"""Model-written, model-labelled texts with and without secrets, on which masking is tuned and measured.

Models that had not seen the rules wrote the .jsonl files. Each line is a text and the secrets in it, if any.
The rules were tuned on tuning.jsonl and personal.jsonl. Never read independent.jsonl or tune on it: it is for
`make bench` alone.

The rules' author wrote secrets.txt and harmless.txt. Each line is one text, in this notation:

- «a32» is a secret that is generated from a seed: 32 characters of the alphabet `a`. «uuid», «jwt», «word»,
  «human» and «phrase» are secrets of those kinds. In ‹these› brackets, the generated value is no secret.
- ⏎, ⇥ and ␛ are a line end, a tab and an escape character.
- A leading @json puts the text in a JSON message, and @repr in a printed Python dict.
"""

import hashlib
import json
import random
import re
import string
import uuid
from dataclasses import dataclass
from pathlib import Path

_ALPHANUMERIC = string.ascii_letters + string.digits
_ALPHABETS = {
    "a": _ALPHANUMERIC,
    "A": string.ascii_letters,
    "b": _ALPHANUMERIC + "+/",
    "d": "123456789",
    "h": "0123456789abcdef",
    "p": _ALPHANUMERIC + "!@#$%^&*",
    "u": _ALPHANUMERIC + "-_",
    "U": string.ascii_uppercase + "234567",
}
_WORDS = ["sunflower", "marmalade", "porcupine", "tangerine", "blizzard", "snowdrop", "flamingo", "mackerel"]
_WRAPPERS = {"@json": json.dumps, "@repr": repr}
# Letters and digits alone, with a few signs, with the signs that most sites accept, and with every sign.
_MANAGERS = [_ALPHANUMERIC + signs for signs in ("", "!@.-_*", "!@#$%^&*", string.punctuation)]
PLACES = {
    "a .env file": "DEBUG=1\nDB_PASSWORD={}\nPORT=80".format,
    "YAML": "db:\n  password: {}\n  pool: 5".format,
    "JSON": lambda password: json.dumps({"user": "app", "password": password}),
    "an address": "postgres://app:{}@db:5432/shop".format,
    "a connection string": "Server=db;Password={};Encrypt=True".format,
    "a sentence": "My password is {} and it does not work.".format,
}


@dataclass
class Case:
    line: str
    text: str
    secrets: list[str]

    def leaks_in(self, masked):
        """Whether any eight characters in a row of a secret, or all of a shorter one, are left."""
        return any(s[at : at + 8] in masked for s in self.secrets for at in range(max(1, len(s) - 7)))


def cases(name, seed=0):
    """The cases of "secrets" or "harmless"."""
    lines = Path(__file__).with_name(f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [
        _case(line, random.Random(f"{seed} {line}")) for line in lines if line and not line.startswith("# ")
    ]


def written_blind(name):
    """The cases of "tuning", "personal" or "independent"."""
    lines = Path(__file__).with_name(f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [Case(row["text"], row["text"], row["secrets"]) for row in map(json.loads, lines)]


def generated_passwords(count, seed=0):
    """Each of `count` passwords in each of `PLACES`, made as password managers make them."""
    chance = random.Random(seed)
    for _ in range(count):
        alphabet = chance.choice(_MANAGERS)
        password = "".join(chance.choices(alphabet, k=chance.choice([12, 14, 16, 20, 24, 32])))
        for place, write in PLACES.items():
            yield Case(place, write(password), [password, json.dumps(password)[1:-1]])


def is_held_out(text):
    """Whether a docstring is in the third that nobody looked at while tuning."""
    return int(hashlib.sha256(text.encode(errors="replace")).hexdigest(), 16) % 3 == 0


def _case(line, chance):
    secrets = []

    def fill(marker):
        value = _generate(marker[2], chance)
        if marker[1] == "«":
            secrets.append(value)
        return value

    wrappers, text = re.fullmatch(r"((?:@json|@repr)+ )?(.*)", line).groups("")
    text = re.sub(r"([«‹])(\w+)[»›]", fill, text).translate(str.maketrans("⏎⇥␛", "\n\t\x1b"))
    for wrapper in re.findall(r"@\w+", wrappers):
        text = _WRAPPERS[wrapper]({"role": "tool", "content": text})
    return Case(line, text, secrets)


def _generate(kind, chance):
    match kind:
        case "uuid":
            return str(uuid.UUID(int=chance.getrandbits(128), version=4))
        case "jwt":
            return "eyJ{}.eyJ{}.{}".format(*(_generate(part, chance) for part in ("u33", "u80", "u43")))
        case "word":
            return chance.choice(_WORDS)
        case "human":
            word = chance.choice([str.lower, str.title])(chance.choice(_WORDS))
            return f"{word}{chance.randrange(1, 2030)}{chance.choice(['', '', '!'])}"
        case "phrase":
            return " ".join(chance.sample(_WORDS, 4))
    return "".join(chance.choices(_ALPHABETS[kind[0]], k=int(kind[1:])))
