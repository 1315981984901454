import json
from base64 import b64decode

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import Identity, Tampered, wire
from sayso.ledger import tree
from sayso.ledger.entry import Leaf, encode_leaf
from sayso.ledger.note import Verifier, sign_checkpoint
from tests.support import shared


def vectors(name):
    return json.loads(shared(f"vectors/{name}.json").read_bytes())


def grow(leaves, step):
    edge, tiles = tree.Edge(), {}

    def read(level, number):
        return tiles[level, number]

    for start in range(0, len(leaves), step):
        edge = tree.Edge(start, read)
        tiles.update(edge.extend(b"".join(map(tree.leaf_hash, leaves[start : start + step]))))
    return edge.root, read


def root_by_definition(leaves):
    if len(leaves) == 1:
        return tree.leaf_hash(leaves[0])
    half = 2 ** ((len(leaves) - 1).bit_length() - 1)
    return tree.node_hash(root_by_definition(leaves[:half]), root_by_definition(leaves[half:]))


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_rfc_8785(name):
    expected = shared(f"vectors/jcs/output/{name}.json").read_bytes()
    assert wire.canonical(vectors(f"jcs/input/{name}")) == expected


text, number = st.text(st.characters(max_codepoint=127), max_size=6), st.integers(0, 2**53 - 1)
mapping = st.dictionaries(text, text, max_size=4)
every_field = {
    **dict.fromkeys(["body", "decision", "kind", "link", "run", "trace", "user"], text),
    **dict.fromkeys(["charges", "marks", "sets"], mapping),
    **dict.fromkeys(["of", "reserved", "time", "v"], number),
    "authority": st.just("grant"),
    "erased": st.lists(st.tuples(number, number), max_size=2),
    "ticks": st.lists(st.tuples(text, number, number), max_size=2),
}


@given(st.fixed_dictionaries(every_field))
def test_a_leaf_is_in_rfc_8785_form(fields):
    assert set(fields) == set(Leaf.__struct_fields__)
    leaf = Leaf(**fields)
    assert encode_leaf(leaf) == wire.canonical(msgspec.to_builtins(leaf))


@pytest.mark.parametrize("step", [1, 3, 8])
def test_rfc_6962_roots(step):
    data = vectors("rfc6962/roots")
    leaves = list(map(bytes.fromhex, data["leaves_hex"]))
    assert [grow(leaves[:size], step)[0].hex() for size in range(9)] == data["roots_by_size_hex"]


def test_rfc_6962_inclusion():
    cases = vectors("rfc6962/proofs")["inclusion"]
    assert len(cases) == 98
    for case in cases:
        root, leaf, *proof = map(b64decode, (case["root"], case["leafHash"], *(case["proof"] or ())))
        assert tree.includes(root, case["treeSize"], case["leafIdx"], leaf, proof) != case["wantErr"], case


@pytest.mark.parametrize("size", [1, 255, 256, 257, 1000, 65_536, 65_536 + 257])
def test_tiles_give_the_roots_and_proofs_of_the_definition(size):
    leaves = [b"%d" % i for i in range(size)]
    root, read = grow(leaves, 1001)
    assert root == root_by_definition(leaves) == tree.range_hash(read, 0, size)
    assert tree.range_hash(read, 0, size // 3 + 1) == root_by_definition(leaves[: size // 3 + 1])
    for index in {0, size // 2, size - 1}:
        proof = tree.inclusion_proof(read, index, size)
        assert tree.includes(root, size, index, tree.leaf_hash(leaves[index]), proof)
        assert not tree.includes(root, size, index, tree.leaf_hash(b"another"), proof)


def test_the_example_of_a_signed_note():
    data = vectors("note/c2sp-example")
    key = Verifier.parse(data["vkey"])
    assert key.open(data["note"]) == data["note"].partition("\n\n")[0] + "\n"
    with pytest.raises(Tampered):
        key.open(data["note"].swapcase()[:4] + data["note"][4:])


def test_a_checkpoint_and_proof_from_a_public_log():
    data = vectors("note/rekor-v2-staging")
    size, root, _ = Verifier.parse(data["vkey"]).checkpoint(data["note"])
    leaf = tree.leaf_hash(b64decode(data["leaf_b64"]))
    assert tree.includes(root, size, data["index"], leaf, list(map(b64decode, data["proof"])))


def test_other_signatures_are_ignored_and_never_enough():
    log, witness = Identity.generate("log"), Identity.generate("witness")
    key, note = Verifier("log", log.public), sign_checkpoint(log, 0, tree.EMPTY_ROOT)
    other = sign_checkpoint(witness, 0, tree.EMPTY_ROOT).rpartition("\n\n")[2]
    assert key.checkpoint(note + other).size == 0
    with pytest.raises(Tampered, match="not signed"):
        key.checkpoint(note.partition("—")[0] + other)
