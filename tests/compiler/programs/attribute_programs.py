"""A Hypothesis strategy for loop programs whose scalars are attributes or items of one object."""

import ast

from hypothesis import strategies as st

from tests.compiler.programs.loop_programs import loop_programs, run_checked

_SCALARS = ("total", "s", "best", "count", "position")
# The expression that creates the object, and the one for its field.
_FORMS = (("types.SimpleNamespace()", "state.{}"), ("{}", "state['{}']"))


class AttributeKernel(str):
    """Source that is equivalent to the loop program `original`."""

    original: str


class _FieldRewriter(ast.NodeTransformer):
    """Replaces each scalar by a field, and moves some assignments to fields into functions."""

    def __init__(self, field_template, draw):
        self._field_template, self._draw = field_template, draw

    def visit_Name(self, node):
        if node.id not in _SCALARS:
            return node
        return ast.parse(self._field_template.format(node.id), mode="eval").body

    def visit_Assign(self, node):
        text = ast.unparse(node := self.generic_visit(node))
        if (
            not text.startswith("state")
            or "," in text.partition("=")[0]
            or self._draw(st.booleans())
        ):
            return node
        return ast.parse(f"def update(state):\n    {text}\nupdate(state)").body

    visit_AugAssign = visit_Assign


@st.composite
def attribute_programs(draw):
    """The source of a module that defines `kernel`, and arguments for it."""
    original, args = draw(loop_programs())
    constructor, field_template = draw(st.sampled_from(_FORMS))
    tree = _FieldRewriter(field_template, draw).visit(ast.parse(original))
    tree.body[-1].body[:0] = ast.parse(f"state = {constructor}").body
    kernel = AttributeKernel(f"import types\n{ast.unparse(tree)}\n")
    kernel.original = original
    return kernel, args


def check_attribute_program(kernel, args):
    return run_checked(kernel.original, args)
