"""What opreport, opannotate, oparchive and opgprof share: their options, and OProfile's layouts."""
