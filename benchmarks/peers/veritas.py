"""coreason-veritas' `governed_execution`, on a specification given as JSON. Nothing leaves the process."""

import json
import os
import sys
import tempfile
from contextlib import chdir
from datetime import UTC, datetime

from benchmarks.harness import cpu_time

os.environ.update(COREASON_VERITAS_TEST_MODE="1", OTEL_SDK_DISABLED="true", LOG_LEVEL="ERROR")


def offline_analyzer():
    """Presidio with its patterns only. As the peer makes it, it would download a language model."""
    import tldextract
    from presidio_analyzer import AnalyzerEngine
    from presidio_analyzer.nlp_engine import NlpEngineProvider

    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    settings = {"nlp_engine_name": "no_op", "models": [{"lang_code": "en", "model_name": "none"}]}
    return AnalyzerEngine(nlp_engine=NlpEngineProvider(nlp_configuration=settings).create_engine())


def measure(spec):
    import jcs
    from coreason_veritas import governed_execution, sanitizer
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import padding, rsa

    sanitizer.PIIAnalyzer()._analyzer = offline_analyzer()
    assert "@" not in sanitizer.scrub_pii_payload("Ask jo@example.com")
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    os.environ["COREASON_VERITAS_PUBLIC_KEY"] = key.public_key().public_bytes(*form).decode()
    spec["timestamp"] = datetime.now(UTC).isoformat()  # which it requires
    scheme = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.MAX_LENGTH)
    signature = key.sign(jcs.canonicalize(spec), scheme, hashes.SHA256()).hex()
    triage = governed_execution("spec", "sig", "user")(lambda spec, sig, user, note: 1)
    return cpu_time(lambda i: triage(spec, signature, f"u{i}", f"Ask jo{i}@example.com"), 40)


with tempfile.TemporaryDirectory() as folder, chdir(folder):  # it opens a log file where it runs
    print(json.dumps(measure(json.loads(sys.argv[1]))))
