# @package _global_
threads: [1, 2, all]
profile: false
