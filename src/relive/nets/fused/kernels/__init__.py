"""The compiled parts that fused layers share. All arrays are contiguous float32, and most go by address."""
