vim.cmd([[
  syntax match Comment "\(^\|  \)// .*$"
  syntax match Identifier "%[0-9A-Za-z_.]\+"
  syntax match Statement "\(= \)\@2<=[a-z][0-9A-Za-z_.]*"
  syntax match Number "\<0x[0-9a-f]\+\>"
]])
vim.b.current_syntax = "cyclelens"
