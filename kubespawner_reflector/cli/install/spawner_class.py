"""Read which spawner class a site's code chooses, without running that code."""

import ast
from collections.abc import Iterable

_OPTION = "c.JupyterHub.spawner_class"


def chosen_by(snippets: Iterable[str], default: str) -> str:
    """Its dotted name, or that of its only base. Empty if only running the code would tell."""
    chosen = default
    #: The dotted name behind each variable. The snippets share them.
    known: dict[str, str] = {}
    for code in snippets:
        try:
            statements = ast.parse(code).body
        except (SyntaxError, ValueError):  # a parent chart may fill it in
            if "spawner_class" in code:
                chosen = ""
            continue
        for statement in statements:
            match statement:
                case ast.ImportFrom(module=module, names=names):
                    known |= {each.asname or each.name: f"{module}.{each.name}" for each in names}
                case ast.ClassDef(name=name, bases=[base], decorator_list=[]):
                    known[name] = _name_of(base, known)
                case ast.Assign(targets=[target], value=value) if ast.unparse(target) == _OPTION:
                    chosen = _name_of(value, known)
                case _:  # it may change whatever it mentions
                    text = ast.unparse(statement)
                    known = {name: full for name, full in known.items() if name not in text}
                    if "spawner_class" in text:
                        chosen = ""
    return chosen


def _name_of(value: ast.expr, known: dict[str, str]) -> str:
    match value:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name):
            return known.get(name, "")
        case ast.Attribute():
            return ast.unparse(value)
    return ""
