"""The network as an ONNX graph, from raw cells to predictions.

What depends only on an id is computed by the encoders' own code, and stored as a table. Arithmetic
is traced from that code where it can be. All columns go through each step together, since for one
row a node costs more than its work.
"""
