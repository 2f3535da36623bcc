"""Read packet captures: pcap and pcapng files."""
