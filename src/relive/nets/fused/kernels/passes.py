"""Runs a `Pass`, given by the address of its table, from inside a kernel."""

from relive.core.addresses import call, matrix, read, vector
from relive.core.jit import inline, kernel, view
from relive.core.nested import Array

HEADER = 8
"""The table starts with: the number of layers, the most rows, and the address and width of the input and of the
output, and the addresses of their gradients. Each layer then has its two functions and the address of its record."""


@inline
def capacity(table: int) -> int:
    return read(table, HEADER)[1]


@view
def inputs(table: int, rows: int) -> Array:
    """Return [rows, inputs], to be filled before `forward`."""
    _, _, address, width = read(table, 4)
    return matrix(address, rows, width)


@view
def output_gradient(table: int, rows: int) -> Array:
    """Return [rows, outputs], to be filled before `backward`, which may overwrite it."""
    header = read(table, HEADER)
    return matrix(header[7], rows, header[5])


@inline
def _forward(table: int, rows: int) -> None:
    for layer in range(read(table, 1)[0]):
        function, _, record = read(table + 8 * (HEADER + 3 * layer), 3)
        call(function, (record, rows))


@inline
def _backward(table: int, rows: int, gradients: int, wants_input: bool) -> None:
    for layer in range(read(table, 1)[0] - 1, -1, -1):
        _, function, record = read(table + 8 * (HEADER + 3 * layer), 3)
        call(function, (record, rows, gradients, wants_input or layer > 0))


@view
def forward(table: int, rows: int) -> Array:
    """Return the outputs [rows, outputs], which `backward` needs unchanged."""
    header = read(table, HEADER)
    _forward(table, rows)
    return matrix(header[4], rows, header[5])


@view
def backward(table: int, rows: int, gradients: int, wants_input: bool) -> Array:
    """Add to the parameters' flat `gradients`, unless that address is 0. Return the input's gradient, if wanted."""
    header = read(table, HEADER)
    _backward(table, rows, gradients, wants_input)
    return matrix(header[6], rows, header[3])


@inline
def copy_rows(target: Array, source: Array) -> None:
    """Copy between two contiguous arrays of one size."""
    to, of = vector(target.ctypes.data, target.size), vector(source.ctypes.data, source.size)
    for index in range(len(to)):
        to[index] = of[index]


@view
def forward_from(table: int, x: Array) -> Array:
    """`forward` for the rows of `x` [rows, inputs]."""
    copy_rows(inputs(table, len(x)), x)
    return forward(table, len(x))


@kernel
def run_forward(table: int, x: Array, y: Array) -> None:
    """Fill `y` [B, outputs] from `x` [B, inputs], as many rows at a time as the pass holds."""
    for begin in range(0, len(x), capacity(table)):
        end = begin + capacity(table)
        copy_rows(y[begin:end], forward_from(table, x[begin:end]))


@kernel
def run_backward(table: int, dy: Array, gradients: int, dx: Array) -> None:
    """Go back through the last forward pass from `dy` [B, outputs], and fill `dx` [B, inputs] unless it is empty."""
    copy_rows(output_gradient(table, len(dy)), dy)
    copy_rows(dx, backward(table, len(dy), gradients, len(dx) > 0))
