# An older card
version = 1
max_qp_wr = 4K
max_inline_data = 128
MAX_SGE=4
max_mr_size = 1G
mtu = 2048
on_demand_paging = off
srq = no
memlock = on
