"""Hadoop's TFRecord input and output formats, with no JVM. The input format splits files.

conf = {"mapreduce.input.fileinputformat.inputdir": "data"}
input_format = TFRecordFileInputFormat()
for split in input_format.get_splits(conf):
    with input_format.create_record_reader(split, conf) as reader:
        while reader.next_key_value():
            print(reader.get_current_key())
"""

from recordfeed.compat.hadoop._input import FileSplit, RecordReader, TFRecordFileInputFormat
from recordfeed.compat.hadoop._output import RecordWriter, TFRecordFileOutputFormat

__all__ = [
    "FileSplit",
    "RecordReader",
    "RecordWriter",
    "TFRecordFileInputFormat",
    "TFRecordFileOutputFormat",
]
