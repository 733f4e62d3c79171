-- The server's configuration, for `vim.lsp.enable("cyclelens")`.

---@param command lsp.Command
---@return any
local function argument(command)
  return command.arguments[1]
end

---@type vim.lsp.Config
return {
  cmd = { "cyclelens", "lsp" },
  -- Without the option, the server inherits the variable from Neovim.
  cmd_env = { CYCLELENS_LOG = vim.g.cyclelens_log },
  filetypes = { "python" },
  root_markers = { "cyclelens.toml", "pyproject.toml", ".git" },
  capabilities = { experimental = { cyclelensChanged = true } },
  -- Neovim's own renderer breaks when two servers give hints, so the plugin draws ours itself.
  on_init = function(client)
    client.server_capabilities.inlayHintProvider = nil
  end,
  on_attach = function(_, buffer)
    require("cyclelens.marks").refresh(buffer)
  end,
  on_exit = vim.schedule_wrap(function()
    require("cyclelens.marks").refresh_all()
  end),
  handlers = {
    ["cyclelens/changed"] = function()
      require("cyclelens.marks").refresh_all()
      require("cyclelens.listing").refresh_all()
    end,
    -- The default handler ends a note with a newline, so Neovim would wait for a key.
    ["window/showMessage"] = function(error, params, context)
      if params.type ~= vim.lsp.protocol.MessageType.Info then
        return vim.lsp.handlers["window/showMessage"](error, params, context)
      end
      vim.notify("cyclelens: " .. params.message)
    end,
    -- The default handler would make Neovim ask the other server for its hints again.
    ["workspace/inlayHint/refresh"] = function()
      return vim.NIL
    end,
  },
  commands = {
    ["cyclelens.estimate"] = function(command, context)
      require("cyclelens.server").start(context.bufnr, "estimate", argument(command))
    end,
    ["cyclelens.tune"] = function(command, context)
      require("cyclelens.server").start(context.bufnr, "tune", argument(command))
    end,
    ["cyclelens.capture"] = function(command, context)
      require("cyclelens.server").start(context.bufnr, "capture", argument(command))
    end,
    ["cyclelens.showCode"] = function(command, context)
      require("cyclelens.listing").show(context.bufnr, argument(command))
    end,
  },
}
