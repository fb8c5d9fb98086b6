"""Made-up credentials in the shapes of real ones."""

import random
import string


def key(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length - 1)) + "7"


JWT = f"eyJ{key(20)}.eyJ{key(30)}.{key(43)}"
SHAPES = [
    f"sk-ant-api03-{key(40)}",
    f"sk-{key(48)}",
    f"AKIA{key(16, string.ascii_uppercase)}",
    f"ghp_{key(36)}",
]
SHAPES += [f"xoxb-{key(24)}", f"AIza{key(35)}", f"hf_{key(34)}", f"sk_live_{key(24)}", JWT]
LABELLED = [
    "Authorization: Bearer {}",
    "authorization='Basic {}'",
    "bearer {}",
    "postgres://me:{}@db/x",
    "?sig={}&a=b",
]
LABELLED += [
    '{{"api_key": "{}"}}',
    "password={}",
    "client_secret: {}",
    "AWS_SECRET_ACCESS_KEY = '{}'",
    "token={}",
]
LABELLED += ["Set-Cookie: sessionid={}; Path=/", '{{"x-api-key": ["{}"]}}', "DB_PWD={}"]
LABELLED += ['{{"password": "a\'{}"}}', '{{"password": "a\\"{}"}}']
