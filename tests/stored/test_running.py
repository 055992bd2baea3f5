"""What a running job leaves in format 2. The recorded jobs were stopped, so they lack it."""

import struct

from olstream.state.journal import Journal
from olstream.state.marker import Marker
from olstream.state.store import Entries


def test_a_short_marker():
    whole = (
        b'{"version":2,"topic":"in","topic_id":"id","partition":0,"partitions":4,"spec":"s",'
        b'"route":"r","origin":5,"offset":7,"rows":2,"rebuilding":true,"writer":"w","time":1}'
    )
    marker = Marker.decode(whole, b'{"offset":9,"rebuilding":false,"writer":"w","time":2}')
    assert (marker.origin, marker.offset, marker.rows, marker.time) == (5, 9, 2, 2)
    assert not marker.rebuilding


def test_a_journal_whose_second_entry_has_the_shapes_of_the_first():
    shapes = (
        b'{"x":["<f8",[1,2]],"y":["<f8",[1]],"weight":["<f8",[1]],'
        b'"time":["<i8",[1]],"source":["<i8",[1]]}'
    )
    heads = b'[["a"],%s,{}]' % shapes, b'[["b"],null,{}]'
    numbers = struct.pack("<4d2q", 1, 2, 3, 1, 1000, 7), struct.pack("<4d2q", 1, 4, 5, 2, 2000, 8)
    journal = Journal(generation=1)
    for n, (head, data) in enumerate(zip(heads, numbers, strict=True)):
        value = struct.pack("<I", len(head)) + head + data
        journal.load(Entries([b"j" + struct.pack("<II", 1, n)], [value]))
    journal.finish()
    (rows,) = journal.replay()
    assert (rows.keys, rows.x.tolist(), rows.y.tolist()) == (["a", "b"], [[1, 2], [1, 4]], [3, 5])
    assert (rows.weight.tolist(), rows.time.tolist()) == ([1, 2], [1000, 2000])
    assert rows.source.tolist() == [7, 8]
