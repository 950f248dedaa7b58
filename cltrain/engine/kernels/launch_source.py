"""The source of one launch: one or more independent bodies, each with its own range of groups."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from cltrain.engine.kernels.contraction_kernel import generate_contraction
from cltrain.engine.kernels.kernel import Body, Buffer, Kernel, Parameter
from cltrain.engine.kernels.map_kernel import generate_map
from cltrain.engine.kernels.reduce_kernel import generate_reduce
from cltrain.engine.kernels.rendering import indented, render
from cltrain.engine.kernels.syntax import MEMORY_TYPES
from cltrain.engine.kernels.target import Target

ENTRY_POINT = "launch"
_GENERATORS = {"map": generate_map, "reduce": generate_reduce, "contraction": generate_contraction}


@dataclass(frozen=True)
class Source:
    """Holds no names from the graph, so equal work has equal text and is compiled once."""

    text: str
    arguments: tuple[Buffer, ...]
    groups: int
    group_size: int


def generate(kernel: Kernel, target: Target) -> Body:
    return _GENERATORS[kernel.family](kernel, target)


def _declaration(parameter: Parameter) -> str:
    access = "" if parameter.written else "const "
    return f"global {access}{MEMORY_TYPES[parameter.dtype]} *restrict {parameter.name}"


def assemble(bodies: Sequence[Body]) -> Source:
    arguments: dict[Buffer, Parameter] = {}
    alike: dict[Hashable, list[Body]] = {}
    for body in bodies:
        alike.setdefault((body.code, body.groups, tuple(body.parameters.values())), []).append(body)
        for buffer, own in body.parameters.items():
            arguments.setdefault(buffer, Parameter(f"buffer{len(arguments)}", own.dtype, own.written))
    functions, groups = [], 0
    for number, copies in enumerate(alike.values()):
        body = copies[0]
        functions.append(
            {
                "name": f"{body.name}_{number}",
                "body": body,
                "declarations": [_declaration(parameter) for parameter in body.parameters.values()],
                "choices": list(
                    zip(*([arguments[b].name for b in c.parameters] for c in copies), strict=True)
                ),
                "first": groups,
                "end": (groups := groups + body.groups * len(copies)),
                "copies": len(copies),
            }
        )
    text = render(
        "launch",
        entry_point=ENTRY_POINT,
        helpers={name: text for body in bodies for name, text in body.helpers.items()}.values(),
        functions=functions,
        declarations=[_declaration(parameter) for parameter in arguments.values()],
        groups=groups,
        group_size=bodies[0].group_size,
        local_bytes=max(body.local_bytes for body in bodies),
    )
    return Source(indented(text), tuple(arguments), groups, bodies[0].group_size)
