"""The check that the commands make of their output's path."""

from fairseq_cbsum.io.destinations import check_output_path as check_output_path
