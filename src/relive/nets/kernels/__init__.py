"""The elementwise parts of the fused path. All arrays are contiguous float32."""
