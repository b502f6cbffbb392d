address: ssh://pi@kitchen
name: pi
python: env
