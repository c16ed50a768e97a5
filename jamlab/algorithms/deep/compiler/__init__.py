"""Compiles a loss, so that an update on a CPU costs its arithmetic and not Torch's overhead.

With small networks Torch spends most of an update on dispatching operations and on autograd's bookkeeping. So one pass
through the loss and its gradients is recorded, and translated to a table of instructions. Later updates run that table
in one call of `kernels/interpreter.py`. Read the docstring of `kernels` for the layout of its memory.

## The stages

`loss.py` drives them, and decides when a recording is out of date. A stage that cannot go on raises `Untranslatable`.

1. Record (`recording.py`). The loss runs in Torch, while a `Recorder` notes each ATen operation as a `Step`.
   Autograd's operations are noted too, so the compiler knows nothing of derivatives. A pass through a `DenseStack` is
   one step, which the network reports itself.
2. Translate (`translation.py`). Each step's rule (`rules.py`) is run on `Symbols` (`symbols.py`) in place of tensors.
   Arithmetic on symbols works out no numbers: it appends instructions to an `Assembler`.
3. Allocate (`translation.allocate`). Instructions whose results nothing uses are dropped, and rows are used again.
4. Replay (`replay.py`). The program gets its memory and the addresses of the parameters, and is run for each sample.
   Its first result must agree with Torch's, so that a wrong rule gives an error and not a wrong update.

On a GPU the recording only serves to notice changes, and `cuda_graph.py` does the replay.

## Terms

- A *row* is the interpreter's variable: one float for each sample of the batch. A tensor of shape (batch, 3) takes
  three rows. A number that all samples share, such as a constant or a mean, fills a whole row.
- A *lane* says which float of a row is meant: `n + 1` for sample `n`, and 0 for a value that all samples share.
  (The kernels' `Lanes` are something else: the floats in a few vector registers.)
- A *place* is a row and a lane in one integer, `row × (batch + 1) + lane`. `Symbols` is an array that has the place of
  each element of a tensor. So indexing, transposing and broadcasting only move places about, and cost nothing later.
- A *storage* is Torch's flat memory under a tensor, and a `View` is a tensor described by its storage's number.
  The *shadow* of a storage is an array of the places of its elements.
- An *outside* tensor is one that no step made, such as a parameter. If it is float32, each replay reads it anew.

An instruction treats all samples alike. The only operations across samples are the total and the greatest over the
whole batch, so a loss that pairs one sample with another, as `x.roll(1, 0)` does, has no translation.

## An example

With a batch of 2, where `q` has the shape (2, 2), take

    loss = (q.sum(1) * weights).mean()

The recording has the steps `sum`, `mul` and `mean`. Say that the columns of `q` are in rows 2 and 3. The importance
weights are always in row 1. Written as `row:lane`, with `r0` and so on for the rows of results:

    tensor      places                      instructions
    q           [[2:1, 3:1], [2:2, 3:2]]
    q.sum(1)    [r0:1, r0:2]                r0 = ADD 2, 3
    * weights   [r1:1, r1:2]                r1 = MULTIPLY r0, 1
    .mean()     r3:0                        r2 = TOTAL r1
                                            r3 = DIVIDE r2, 4      (row 4 holds the constant 2)

Both samples need the same operation on the same rows, so each is one instruction, whatever the size of the batch.
Allocation then gives r0 to r3 their true numbers. Two rows serve all four, since each is dead once the next is made.

## Adding an operation

A loss is refused with "`NAME` has no translation", where NAME is ATen's name for the operation.

1. Add NAME to `rules.RULES`, with a function that takes ATen's arguments (`torch.ops.aten.NAME.default._schema` shows
   them) and builds the result from `Symbols`' arithmetic and other rules. The form that works in place, `NAME_`, uses
   the same rule. An operation that only moves elements goes in `rules.MOVES` instead, and needs no function.
2. If autograd uses a fused operation for its derivative, such as `NAME_backward`, that is refused next. Add it too.
3. Add a line that uses it to `TERMS` in `tests/algorithms/deep/test_compiled_loss.py`, which compares values and
   gradients with Torch's.

If it cannot be built from the interpreter's instructions, the docstring of `kernels` says how to add one.
"""
