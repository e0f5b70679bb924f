"""The runner of one device: it claims jobs, holds their leases, reports trials and locks the device."""
