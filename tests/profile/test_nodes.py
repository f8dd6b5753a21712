import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from whystall.profile import Contexts, Kind
from whystall.profile.contexts import ContextsBuilder
from whystall.profile.nodes import Nodes, build_tree

STRINGS = ["", "a", "b", "c", "unused"]
NAMES, SMALL = st.sampled_from([0, 0, 1, 2, 3]), st.integers(0, 2)
NODES = st.tuples(st.integers(0, 30), st.sampled_from(list(Kind)[1:]), NAMES, NAMES, SMALL, NAMES, SMALL)


def columns(tree: Contexts) -> dict[str, list]:
    return {name: list(column) for name, column in vars(tree).items()}


@given(st.lists(NODES, max_size=30))
def test_columns_give_the_tree_that_the_builder_grows_node_by_node(drawn):
    rows = [(parent % (number + 1), *rest) for number, (parent, *rest) in enumerate(drawn)]
    builder = ContextsBuilder()
    for parent, kind, function, file, line, module, address in rows:
        names = {"function": STRINGS[function], "file": STRINGS[file], "module": STRINGS[module]}
        builder.node(parent, kind, **names, line=line, address=address)
    expected, expected_position = builder.build()
    tree, position = build_tree(Nodes(*np.array([[0] * len(Nodes._fields), *rows]).T), STRINGS)
    assert columns(tree) == columns(expected)
    assert position.tolist() == expected_position.tolist()
