//! Mass loss holds its table, until a side is trusted.
