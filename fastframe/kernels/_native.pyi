"""The C++ extension. Its signatures are those of the contract."""

from fastframe.kernels.contract import Kernels

_contract: Kernels

Job = _contract.Job
Pool = _contract.Pool
hash_strings = _contract.hash_strings
interleave = _contract.interleave
is_tidy = _contract.is_tidy
number_strings = _contract.number_strings
parse_numbers = _contract.parse_numbers
permute = _contract.permute
