"""Writes a policy as one C99 header. emx-onnx-cgen generates its body from the ONNX graph."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlctl.deploy.flat_policy import FlatPolicy
from rlctl.envs.spaces import Leaf, Spaces
from rlctl.errors import UsageError

DESCRIPTION = " * rlctl: "  # begins the line that holds the export's description
LARGEST_WHOLE_FLOAT = 2**24
# The names that the generator gives to whatever lies outside its entry point.
GLOBAL_NAMES = r"\b(?:weight\d+_|node\d+_|ref_scalar_|EMX_|emx_|idx_t\b|graph\b)\w*"

HEADER = """\
/* A policy that rlctl exported. It is C99, allocates nothing, and needs only libm.
 *
 * {name}_act takes one step of one episode. It is not reentrant.
 * A part whose size is 0 may be NULL. If the observation holds a NaN, the whole action is NaN
 * and the memory stays as it is.
 *
{layout}
 *
{description}
 */
#ifndef {NAME}_H
#define {NAME}_H

#include <math.h>

#define {NAME}_OBSERVATIONS {observation} /* floats: the raw entries, in the order above */
#define {NAME}_ACTIONS {action} /* floats, in the env's units; a choice is a whole number */
#define {NAME}_MASK {mask} /* bytes, 1 where a choice is legal */
#define {NAME}_MEMORY {memory} /* floats, zero at an episode's start and updated in place */

{body}
{generator}
static inline void {name}_act(
    const float *observation, const unsigned char *mask, float *memory, float *action) {{
    for (long i = 0; i < {NAME}_OBSERVATIONS; ++i) {{
        if (isnan(observation[i])) {{
            for (long j = 0; j < {NAME}_ACTIONS; ++j) action[j] = NAN;
            return;
        }}
    }}
{statements}
}}

#endif
"""
GENERATOR = """\
static uint32_t {name}_state = 1;

/* Sets the seed of the actions that are sampled. */
static inline void {name}_seed(uint32_t seed) {{ {name}_state = seed; }}

/* A number between 0 and 1, from a Weyl sequence and a hash. */
static inline float {name}_uniform(void) {{
    uint32_t x = {name}_state += 0x9E3779B9u;
    x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
    x = (x ^ (x >> 13)) * 0xC2B2AE35u;
    return ((float)((x ^ (x >> 16)) >> 9) + 0.5f) / 8388608.0f;
}}
"""


def symbol_prefix(stem: str) -> str:
    """The C name for a file's name."""
    name = re.sub(r"\W", "_", stem, flags=re.ASCII)
    if not name[:1].isalpha():
        raise UsageError(f"The C names begin with the file's, so {stem} must begin with a letter.")
    return name


def header(graph: Any, flat: FlatPolicy, name: str, description: Mapping[str, Any]) -> str:
    """`graph` is the ONNX model of `flat`."""
    layout = [
        *description["layout"],
        "An entry with several axes is flattened with its last axis the fastest.",
        *(f"Left to you: {step}." for step in description["preprocessing"]),
    ]
    as_json = json.dumps(description).replace("/", "\\/").replace("?", "\\u003f")  # no trigraphs
    return HEADER.format(
        name=name,
        NAME=name.upper(),
        layout="\n".join(f" * {_as_comment(line)}" for line in layout),
        description=DESCRIPTION + as_json.replace("*", "\\u002a"),
        body=_body(graph, name),
        generator=GENERATOR.format(name=name) if flat.sizes["uniform"] else "",
        statements="\n".join(f"    {line}" for line in _statements(flat, name)),
        action=flat.action_size,
        **flat.sizes,
    )


def _body(graph: Any, name: str) -> str:
    """The generator's C file, changed so that many files can include it, beside other policies."""
    from emx_onnx_cgen import Compiler, UnsupportedOpError
    from emx_onnx_cgen.compiler import CompilerOptions

    # With thresholds of 0, weights stay in the code and no temporary goes on the heap.
    options = CompilerOptions(
        model_name="graph", large_weight_threshold=0, large_temp_threshold_bytes=0
    )
    try:
        code: str = Compiler(options).compile(graph)
    except UnsupportedOpError as error:
        raise UsageError(f"This network cannot be written in C: {error}") from None
    for pattern, replacement in [
        (r"(?s)/\*.*?\*/\n?", ""),
        (r"(?m)^extern .*\n", ""),
        (r"(?ms)^_Bool graph_load\(.*?^}\n", ""),
        (r"(?m)^const ", "static const "),
        (r"(?m)^void graph\(", "static inline void graph("),
        (r"(?m)^    (\w+ tmp\d\w*\[)", r"    static \1"),  # a small stack would overflow
        (GLOBAL_NAMES, rf"{name}_\g<0>"),
        (r"\n{3,}", "\n\n"),
    ]:
        code = re.sub(pattern, replacement, code)
    # Before C23, an array of arrays does not convert to one of constant arrays.
    calls = rf"(?m)^( +{name}_node\d+_\w+)\((.*)\);"
    return re.sub(calls, lambda call: f"{call[1]}({_untyped(call[2].split(', '))});", code)


def _untyped(arrays: Sequence[str]) -> str:
    return ", ".join(f"(void *){array}" for array in arrays)


def _statements(flat: FlatPolicy, name: str) -> Iterator[str]:
    memory, draws = flat.sizes["memory"], flat.sizes["uniform"]
    if memory:
        yield f"static float next_memory[{memory}];"
    if draws:
        yield f"static float uniform[{draws}];"
        yield f"for (long i = 0; i < {draws}; ++i) uniform[i] = {name}_uniform();"
    yield from (f"(void){part};" for part in ("mask", "memory") if not flat.sizes[part])
    yield f"{name}_graph({_untyped([*flat.input_names, *flat.output_names])});"
    if memory:
        yield f"for (long i = 0; i < {memory}; ++i) memory[i] = next_memory[i];"


def flat_layout(spaces: Spaces) -> Iterator[str]:
    """Where each entry lies in the C function's flat arrays, one line for each."""
    for array, kind, leaves in [
        ("observation", "obs", spaces.for_actor),
        ("action", "action", spaces.actions),
    ]:
        start = 0
        for leaf in leaves:
            place = f"{array}[{start}..{start + leaf.size - 1}]"
            yield f"{place}: {leaf.name(kind)}, {leaf}{_beyond_floats(leaf)}"
            start += leaf.size


def _beyond_floats(leaf: Leaf) -> str:
    dtype = np.dtype(leaf.dtype)
    if dtype == np.float64:
        return "; a float keeps only 7 of its 16 digits"
    if dtype.kind in "iu" and max(map(abs, leaf.low + leaf.high)) > LARGEST_WHOLE_FLOAT:
        return f"; a float holds whole numbers only up to {LARGEST_WHOLE_FLOAT:,}"
    return ""


def _as_comment(text: str) -> str:
    """Users' names on one line of ASCII, which cannot end the comment or form a trigraph."""
    escaped = text.encode("unicode_escape").decode()
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", escaped)
