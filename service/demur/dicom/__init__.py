"""DICOM files, which need the extra `dicom`.

pydicom and the decoders run only in a child process, since they log and warn with the values of
tags, and a damaged file can crash or hang them. `readers` starts that process and asks it. All
that comes back is in the records of `scan`, which have no room for a name.
"""
