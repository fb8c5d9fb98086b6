"""Reads a language and then texts, one a line, and prints each text's phonemes."""

import sys

import piper
import pyopenjtalk

from fetch_voice import english_model
from pronunciation import pronounced

language, *texts = sys.stdin.read().splitlines()
phonemes = pyopenjtalk.g2p if language == "ja" else piper.PiperVoice.load(english_model()).phonemize
for text in texts:
    print(phonemes(pronounced(text, language)))
