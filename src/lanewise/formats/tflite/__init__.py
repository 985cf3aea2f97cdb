"""The .tflite format: its tables, and files to graphs. `exporting.tflite` goes the other way."""
